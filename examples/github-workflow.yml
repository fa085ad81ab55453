# Copy to .github/workflows/. It needs a committed baseline.json, made once with:
#   askagain pin --base-url URL --model MODEL
# For a paid API, add --max-cost to the check. docs/hosted.md says what it can see.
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
      # Exit 1 is a failure and exit 4 is inconclusive. Both stop the job.
      - name: Check
        env:
          BASE_URL: ${{ vars.LLM_BASE_URL }}
          OPENAI_API_KEY: ${{ secrets.LLM_API_KEY }}
        run: >
          askagain check --base-url "$BASE_URL" --baseline baseline.json
          --junit junit.xml --markdown summary.md --out run.json
      - name: Show the changed answers
        if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        run: cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: askagain
          path: |
            run.json
            junit.xml
