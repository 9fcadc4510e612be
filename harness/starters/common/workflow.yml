name: opgauge

on: [push, pull_request]

jobs:
  conformance:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
{% if vendors %}
      - run: cargo install --locked cargo-nextest
      - run: cargo install --path vendor/opgauge
{% else %}
      - name: Install opgauge
        env:
          OPGAUGE_GIT: {% raw %}${{ vars.OPGAUGE_GIT }}{% endraw +%}
        run: cargo install --locked --git "${OPGAUGE_GIT:?set this repository variable}" opgauge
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
          path: opgauge-out
