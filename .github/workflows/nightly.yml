name: nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      time:
        description: How long each shard runs, up to 5h
        default: 2h

permissions:
  contents: read

# Each night builds on the one before.
concurrency: nightly

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        target: [mini, tvm, onnxruntime]
        shard: [1, 2, 3, 4]
    env:
      TARGET: ${{ matrix.target }}
      SHARD: ${{ matrix.shard }}
      TIME: ${{ inputs.time || '2h' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt '.[tvm,onnxruntime,torch]'
      - name: Fetch the last night
        uses: actions/cache/restore@v4
        with:
          path: night
          key: night-${{ matrix.target }}-${{ github.run_id }}
          restore-keys: night-${{ matrix.target }}-
      - name: Fuzz
        # Findings fail the merge, once, and not each shard.
        run: |
          mkdir -p night
          fuzzir run --target "$TARGET" --seed "$GITHUB_RUN_ID" --shard "$SHARD/4" --time "$TIME" \
            --known night --known corpora --out shard || test $? -eq 1
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.target }}-${{ matrix.shard }}
          path: shard
          retention-days: 3
          overwrite: true

  merge:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: [mini, tvm, onnxruntime]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt .
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-${{ matrix.target }}-*
          path: shards
      - name: Merge, and fail on new or regressed findings
        run: find shards -name summary.json -printf '%h\0' | xargs -0 fuzzir merge --out night
      - name: Write the job summary
        if: ${{ !cancelled() && hashFiles('night/summary.json') != '' }}
        run: fuzzir report night --markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Upload the report
        if: ${{ !cancelled() && hashFiles('night/summary.json') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: report-${{ matrix.target }}
          path: night
          overwrite: true
      - name: Keep it for the next night
        if: ${{ !cancelled() && hashFiles('night/summary.json') != '' }}
        uses: actions/cache/save@v4
        with:
          path: night
          key: night-${{ matrix.target }}-${{ github.run_id }}-${{ github.run_attempt }}
