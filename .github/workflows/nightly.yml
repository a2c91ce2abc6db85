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

# Naming the shell turns pipefail on.
defaults:
  run:
    shell: bash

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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install torch's CPU build, which spares gigabytes of CUDA libraries
        run: |
          pip install --constraint constraints.txt --no-deps \
            --index-url https://download.pytorch.org/whl/cpu torch
      - run: pip install --constraint constraints.txt '.[tvm,onnxruntime,torch]'
      - name: Fetch the last night
        uses: actions/cache/restore@v6
        with:
          path: night
          key: night-${{ matrix.target }}-${{ github.run_id }}
          restore-keys: night-${{ matrix.target }}-
      - name: Fuzz
        # Findings fail the merge, once, and not each shard. But Python also exits with 1 when it
        # cannot start fuzzir, so the shard must have got as far as its report.
        run: |
          mkdir -p night
          fuzzir run --target "$TARGET" --seed "$GITHUB_RUN_ID" --shard "$SHARD/4" --time "$TIME" \
            --known night --known corpora --out shard || test $? -eq 1
          test -f shard/report.html
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.target }}-${{ matrix.shard }}
          path: shard
          if-no-files-found: error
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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt .
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-${{ matrix.target }}-*
          path: shards
      - name: Merge, and fail on new or regressed findings
        run: find shards -name summary.json -printf '%h\0' | xargs -0 fuzzir merge --out night
      - name: Fail if a shard is missing or failed
        if: ${{ !cancelled() }}
        env:
          TARGET: ${{ matrix.target }}
          FUZZ_RESULT: ${{ needs.fuzz.result }}
        run: |
          for shard in 1 2 3 4; do
            if [ ! -f "shards/shard-$TARGET-$shard/summary.json" ]; then
              echo "::error::shard $shard of $TARGET is missing"
              exit 1
            fi
          done
          if [ "$FUZZ_RESULT" != success ]; then
            echo "::error::the fuzz jobs ended in: $FUZZ_RESULT"
            exit 1
          fi
      - name: Write the job summary
        if: ${{ !cancelled() && hashFiles('night/summary.json') != '' }}
        run: fuzzir report night --markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Upload the report
        if: ${{ !cancelled() && hashFiles('night/summary.json') != '' }}
        uses: actions/upload-artifact@v7
        with:
          name: report-${{ matrix.target }}
          path: night
          overwrite: true
      - name: Keep it for the next night
        if: ${{ !cancelled() && hashFiles('night/summary.json') != '' }}
        uses: actions/cache/save@v6
        with:
          path: night
          key: night-${{ matrix.target }}-${{ github.run_id }}-${{ github.run_attempt }}
