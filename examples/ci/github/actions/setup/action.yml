name: Set up
description: Installs Python, Pulumi and this repository's requirements.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        cache: pip
    - uses: pulumi/actions@v7  # with no command, it only installs Pulumi
    # Your own file. It pins invoke-pulumi, and what your Python programs import.
    # For programs in other languages, add their `npm ci` or `go mod download` here.
    - run: pip install -r requirements.txt
      shell: bash
