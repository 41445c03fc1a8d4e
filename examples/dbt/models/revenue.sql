{{ config(materialized='view') }}

select c.city, sum(o.amount) as total
from {{ ref('orders') }} o
join {{ ref('customers') }} c on c.customer_id = o.customer_id
group by c.city
