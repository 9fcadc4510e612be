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
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
{% if vendors %}
      - run: pip install ./vendor/opgauge
{% else %}
      - run: pip install opgauge=={{ version }}
{% endif %}
{% for command in build %}
      - run: {{ command }}
{% endfor %}
{% for check in checks %}
      - run: {{ check }}
{% endfor %}
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: findings
          path: {{ findings }}
