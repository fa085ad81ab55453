# Copy to .github/workflows/. It needs a committed baseline.json, made once with:
#   askagain run --base-url URL --set prompts.jsonl && askagain pin run.json
name: repeatability

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install askagain
        env:
          # A pip requirement that pins a commit, such as git+https://HOST/askagain.git@COMMIT
          ASKAGAIN: ${{ vars.ASKAGAIN_REQUIREMENT }}
        run: pip install "$ASKAGAIN"
      - name: Measure
        env:
          OPENAI_BASE_URL: ${{ vars.LLM_BASE_URL }}
          OPENAI_API_KEY: ${{ secrets.LLM_API_KEY }}
        run: askagain run --set prompts.jsonl --max-total-tokens 2000000
      # Exit 1 is a failure and exit 4 is inconclusive. Both stop the job.
      - name: Check
        run: askagain check run.json --baseline baseline.json --junit junit.xml --markdown summary.md
      - name: Report
        if: ${{ !cancelled() && hashFiles('run.json') != '' }}
        run: |
          askagain report run.json
          if [ -f summary.md ]; then cat summary.md >> "$GITHUB_STEP_SUMMARY"; fi
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: askagain
          path: |
            run.json
            run.report/
            junit.xml
