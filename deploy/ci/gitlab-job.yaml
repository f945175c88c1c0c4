# An unattended Claude Code job, metered. Merge it into .gitlab-ci.yml.
# Set DEB_SHA256, and the masked variables ANTHROPIC_API_KEY and AUTOMETER_TOKEN, in the project's settings.
triage:
  image: node:22-bookworm
  timeout: 30m
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  variables:
    AUTOMETER_COLLECTOR: https://autometer.example.com
  before_script:
    - npm install -g @anthropic-ai/claude-code
    - curl -fsSLo /tmp/autometer.deb https://artifacts.example.com/autometer_amd64.deb
    - echo "$DEB_SHA256  /tmp/autometer.deb" | sha256sum -c
    - dpkg -i /tmp/autometer.deb
  script:
    # Exits with the job's own code, or with 3 if the job succeeded but an action was unchecked or blocked.
    - >-
      autometer run --fail-on unchecked,blocked --
      claude -p "Run the tests and explain each failure" --permission-mode auto
