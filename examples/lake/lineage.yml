# What no job reports about this lake. Load it with: rowline declare lineage.yml
version: 1

tables:
  - name: ./customers
    aliases: shop#customers
    description: One row for each open account.
    owners: crm-team
    column_tags:
      account: pii
  - {name: ./orders, aliases: shop#orders, owners: checkout-team}
  - {name: ./customer_value, aliases: shop#customer_value, owners: analytics}
  - {name: ./revenue, aliases: shop#revenue, owners: finance}
  - {name: ./churn_features, aliases: shop#churn_features, owners: ml-team}
  - {name: ./churn_model.json, aliases: shop#churn_model, owners: ml-team}
  - {name: bi#Weekly revenue, kind: dashboard, owners: finance}

jobs:
  - name: weekly_report
    namespace: bi
    owners: finance
    inputs: [revenue]
    outputs:
      - name: Weekly revenue
        columns:
          Country: {table: revenue, column: country}
          Revenue: {table: revenue, column: total}
