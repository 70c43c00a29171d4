# Plans shards, runs them and merges their results, as docs/how-to/release.md describes.
# In a copy, change `pip install .` to what installs hwmatrix for you.
# To fit a hosted runner's disk, it deletes the Android SDK there, and runs one cell at a time.
# For small frameworks, raise CELLS_AT_A_TIME and CELLS_PER_SHARD.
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
  CELLS_PER_SHARD: 20
  CELLS_AT_A_TIME: 1 # A cell may unpack gigabytes of libraries. benchmarks/nightly_disk.py shows the sum.

jobs:
  # The tests that .ci/run leaves out. They are in parts, so that the packages fit a runner's disk.
  slow-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        tests:
          - real_packages
          - gpu_packages
          - simulated_gpus
          - not (real_packages or gpu_packages or simulated_gpus)
    steps:
      - name: Make room on a hosted runner, which promises only 14 GB
        if: runner.environment == 'github-hosted'
        run: sudo rm -rf /usr/local/lib/android
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Allow the user namespaces that the sandbox engine needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: ./dev slow -k "$TESTS"
        env:
          TESTS: ${{ matrix.tests }}

  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
      cache-key: ${{ steps.layers.outputs.cache-primary-key }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install .
      - name: Install mmdebstrap, which a recipe's apt needs
        run: sudo apt-get -qq update && sudo apt-get -qq install --yes --no-install-recommends mmdebstrap
      - id: plan
        name: Plan the shards
        run: |
          shards=$(hwmatrix plan --profile "$PROFILE" --shards-of "$CELLS_PER_SHARD")
          echo "shards=$shards" >> "$GITHUB_OUTPUT"
      # All shards share this one entry, with the systems and runtimes. Frameworks would not fit GitHub's limit.
      # It has no restore-keys, since layers that older code built would only take up room.
      - id: layers
        uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/hwmatrix/layers
          key: layers-${{ env.PROFILE }}-${{ hashFiles('matrix.*', 'src/hwmatrix/layers/**', 'src/hwmatrix/runtimes/**') }}
      # It goes shard by shard and drops each one's frameworks, so that the disk never holds them all.
      - name: Resolve the packages once, for all shards
        env:
          HWMATRIX_CACHE: ${{ runner.temp }}/hwmatrix
          MAVEN_OPTS: -Dmaven.repo.local=${{ runner.temp }}/maven
        run: |
          for shard in $(hwmatrix plan --profile "$PROFILE" --shards-of "$CELLS_PER_SHARD" | tr -d '[]",'); do
            # A package that cannot be had fails its own cells, later.
            hwmatrix lock --profile "$PROFILE" --shard "$shard" || true
            rm -rf "${RUNNER_TEMP:?}"/{maven,hwmatrix/downloads,hwmatrix/layers/{jars,wheels}-*}
          done
      - if: steps.layers.outputs.cache-hit != 'true'
        uses: actions/cache/save@v5
        with:
          path: ${{ runner.temp }}/hwmatrix/layers
          key: ${{ steps.layers.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v6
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
      SHARD: ${{ matrix.shard }}
    steps:
      - name: Make room on a hosted runner, which promises only 14 GB
        if: runner.environment == 'github-hosted'
        run: sudo rm -rf /usr/local/lib/android
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install .
      - name: Install mmdebstrap, which a recipe's apt needs
        run: sudo apt-get -qq update && sudo apt-get -qq install --yes --no-install-recommends mmdebstrap
      - uses: actions/download-artifact@v7
        with:
          name: lock
      - uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/hwmatrix/layers
          key: ${{ needs.plan.outputs.cache-key }}
      - name: Build the frameworks' layers, and delete the downloads to make room
        env:
          HWMATRIX_CACHE: ${{ runner.temp }}/hwmatrix
          MAVEN_OPTS: -Dmaven.repo.local=${{ runner.temp }}/maven
        run: |
          hwmatrix lock --profile "$PROFILE" --shard "$SHARD" || true
          rm -rf "${RUNNER_TEMP:?}"/{maven,hwmatrix/downloads}
      - name: Run the cells
        timeout-minutes: 165 # Less than the job's, so that the results so far are still uploaded.
        env:
          HWMATRIX_CACHE: ${{ runner.temp }}/hwmatrix
          MAVEN_OPTS: -Dmaven.repo.local=${{ runner.temp }}/maven
        # At a time-out, the runner signals only the step's own process.
        run: exec hwmatrix run --profile "$PROFILE" --shard "$SHARD" --engine docker --no-cache --jobs "$CELLS_AT_A_TIME"
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: shard-${{ strategy.job-index }}
          path: reports
          overwrite: true
          retention-days: 7

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install .
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          path: shards
      - name: Fetch the night before
        uses: actions/cache/restore@v5
        with:
          path: history
          key: history-${{ env.PROFILE }}-run-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-${{ env.PROFILE }}-run-
      - name: Merge, compare and publish
        run: |
          mkdir -p history
          hwmatrix report shards --history history
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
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
        uses: actions/cache/save@v5
        with:
          path: history
          key: history-${{ env.PROFILE }}-run-${{ github.run_id }}-${{ github.run_attempt }}
