# For a gateway's own repository: fails when the gateway drops the server's check. Copy it to .github/workflows/.
name: Auto mode check

on:
  push:
    branches: [main]
  schedule:
    - cron: "43 5 * * *"

permissions: {}

jobs:
  probe:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    strategy:
      fail-fast: false
      matrix:
        # A gateway can drop the check for one model alone, so list each that is in use.
        model: [claude-sonnet-5, claude-opus-5]
    steps:
      - name: Install autometer
        env:
          DEB_SHA256: ${{ vars.DEB_SHA256 }}
        run: |
          curl -fsSLo autometer.deb https://artifacts.example.com/autometer_amd64.deb
          echo "$DEB_SHA256  autometer.deb" | sha256sum -c
          sudo dpkg -i autometer.deb
      # Exits with 1 if the gateway drops the check, and with 2 if the probe could not tell.
      - name: Probe
        env:
          ANTHROPIC_AUTH_TOKEN: ${{ secrets.GATEWAY_KEY }}
          MODEL: ${{ matrix.model }}
        run: autometer probe --model "$MODEL" https://gateway-staging.example.com
