# For a gateway's own repository: fails when the gateway drops the server's check. Merge it into .gitlab-ci.yml.
# Set DEB_SHA256, and the masked variable ANTHROPIC_AUTH_TOKEN, in the project's settings.
auto-mode-check:
  image: buildpack-deps:bookworm-curl
  timeout: 10m
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  parallel:
    matrix:
      # A gateway can drop the check for one model alone, so list each that is in use.
      - MODEL: [claude-sonnet-5, claude-opus-5]
  before_script:
    - curl -fsSLo /tmp/autometer.deb https://artifacts.example.com/autometer_amd64.deb
    - echo "$DEB_SHA256  /tmp/autometer.deb" | sha256sum -c
    - dpkg -i /tmp/autometer.deb
  script:
    # Exits with 1 if the gateway drops the check, and with 2 if the probe could not tell.
    - autometer probe --model "$MODEL" https://gateway-staging.example.com
