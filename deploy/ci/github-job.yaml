# An unattended Claude Code job, metered. Copy it to .github/workflows/.
name: Nightly triage

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  triage:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Claude Code and autometer
        env:
          DEB_SHA256: ${{ vars.DEB_SHA256 }}
        working-directory: ${{ runner.temp }}
        run: |
          npm install -g @anthropic-ai/claude-code
          curl -fsSLo autometer.deb https://artifacts.example.com/autometer_amd64.deb
          echo "$DEB_SHA256  autometer.deb" | sha256sum -c
          sudo dpkg -i autometer.deb
      # Exits with the job's own code, or with 3 if the job succeeded but an action was unchecked or blocked.
      - name: Triage
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          AUTOMETER_COLLECTOR: https://autometer.example.com
          AUTOMETER_TOKEN: ${{ secrets.AUTOMETER_TOKEN }}
        run: >-
          autometer run --fail-on unchecked,blocked --
          claude -p "Run the tests and explain each failure" --permission-mode auto
