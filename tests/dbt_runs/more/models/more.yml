sources:
  - name: till
    schema: shop
    tables:
      - name: receipts
        identifier: sales
        config:
          meta:
            rowline_table: "{{ env_var('LAKE') }}/warehouse/shop.db/sales"

models:
  - name: after_broken
    columns:
      - name: n
        data_tests: [not_null]
  - name: unstamped
    columns:
      - name: amount
        data_tests: [unique]

exposures:
  - name: takings
    type: dashboard
    owner: {name: finance}
    depends_on: ["ref('revenue')"]
