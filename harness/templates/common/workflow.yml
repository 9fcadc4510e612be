name: {{ workflow_name }}

on: [push, pull_request]

permissions:
  contents: read

jobs:
  conformance:
    runs-on: ubuntu-latest
{% if directory %}
    defaults:
      run:
        working-directory: {{ directory }}
{% endif %}
    steps:
      - uses: actions/checkout@v4
{% if route == "rust" %}
      - run: cargo install --locked cargo-nextest
{% endif %}
{% if vendors %}
      - run: cargo install --locked --path vendor/opgauge
{% else %}
      - run: cargo install --locked --version {{ version }} opgauge
{% endif %}
{% if route == "delegate" %}
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
{% endif %}
{% if build %}
      - run: {{ build }}
{% endif %}
{% for check in checks %}
      - run: {{ check }}
{% endfor %}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: findings
          path: {{ findings }}
