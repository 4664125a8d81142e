name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  sandbox:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {fetch-depth: 0} # The upgrade test installs the previous release.
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - run: .ci/run
  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - uses: helm/kind-action@v1
        with: {install_only: true}
      - run: make kind-up
      - run: make kind-test
      - if: failure()
        run: >-
          kubectl --kubeconfig .kind/kubeconfig -n berth-system
          logs -l app.kubernetes.io/part-of=berth --all-containers --prefix --tail=200
