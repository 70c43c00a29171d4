name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      profile:
        description: The profile of matrix.yaml to run
        default: nightly
  workflow_call:
    inputs:
      profile:
        type: string
        default: nightly

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PROFILE: ${{ inputs.profile || 'nightly' }}
  CELLS_PER_SHARD: 40

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install .
      - id: plan
        name: Plan the shards
        run: |
          shards=$(hwmatrix plan --profile "$PROFILE" --shards-of "$CELLS_PER_SHARD")
          echo "shards=$shards" >> "$GITHUB_OUTPUT"
      - name: Resolve the packages once, for all shards
        continue-on-error: true # A package that cannot be had fails its own cells, later.
        run: hwmatrix lock --profile "$PROFILE"
      - uses: actions/upload-artifact@v4
        with:
          name: lock
          path: matrix.lock
          overwrite: true

  shard:
    needs: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    env:
      HWMATRIX_CACHE: ~/.cache/hwmatrix
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install .
      - uses: actions/download-artifact@v4
        with:
          name: lock
      # No restore-keys: layers of differing ages would give the shards differing packages.
      - id: layers
        uses: actions/cache/restore@v4
        with:
          path: ~/.cache/hwmatrix/layers
          key: layers-${{ env.PROFILE }}-${{ matrix.shard }}-${{ hashFiles('matrix.*', 'scenarios/**', 'src/hwmatrix/layers/**', 'src/hwmatrix/runtimes/**') }}
      - name: Run the cells
        timeout-minutes: 165 # Less than the job's, so that the results so far are still uploaded.
        run: hwmatrix run --profile "$PROFILE" --shard "$SHARD" --engine docker --no-cache
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ strategy.job-index }}
          path: reports
          overwrite: true
          retention-days: 7
      - if: ${{ !cancelled() && steps.layers.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v4
        with:
          path: ~/.cache/hwmatrix/layers
          key: ${{ steps.layers.outputs.cache-primary-key }}

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install .
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Fetch the night before
        uses: actions/cache/restore@v4
        with:
          path: history
          key: history-${{ env.PROFILE }}-run-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-${{ env.PROFILE }}-run-
      - name: Merge, compare and publish
        run: |
          mkdir -p history
          hwmatrix report shards --history history
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: reports
          overwrite: true
          if-no-files-found: error
      - id: keep
        name: Keep tonight for tomorrow
        if: ${{ !cancelled() }}
        run: cp reports/results.json history/
      - if: ${{ !cancelled() && steps.keep.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: history
          key: history-${{ env.PROFILE }}-run-${{ github.run_id }}-${{ github.run_attempt }}
