version: 1
python: 3.9
as-of: 2023-01-31
requires: [six]
suites:
  scripts:
    matrix:
      packaging: [21.3, latest, 99.0.0]
    scenarios:
      legacy:
        script: legacy.py
        gpus: {count: 2, by: uuid}
        symptom: InvalidVersion
        known-bad: [{packaging: ">=22"}]
      kernels: {command: [python, -V], gpus: {kernels: true}}
  tests:
    default: false
    scenarios:
      tests: {pytest: [checks.py]}
