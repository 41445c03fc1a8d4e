# The demo lists what these say of its history.
rules:
  - {name: shrink, share: 25%}
  - lineage-break
