models:
  - name: customers
    description: One row for each customer, with the city of their latest order.
    columns:
      - name: customer_id
        description: As on the receipt.
        data_tests: [not_null]
