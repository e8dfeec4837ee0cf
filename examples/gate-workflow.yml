# For GitHub Actions, on a runner that has tokendyno and vLLM, with the cases in gate.yaml.
name: nightly gate
on:
  schedule: [{ cron: "0 2 * * *" }]
  workflow_dispatch:
jobs:
  gate:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Serve and judge
        run: |
          vllm serve Qwen/Qwen3-32B --port 8000 >server.log 2>&1 &
          trap 'kill $!' EXIT
          tokendyno gate gate.yaml --url http://127.0.0.1:8000 --wait 30m --out gate
      - if: always()
        run: cat gate/summary.md >>"$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gate
          path: |
            gate
            server.log
