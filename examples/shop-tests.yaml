- {from: edge/proxy, to: shop/service/web, port: 80, expect: allowed}
- {from: shop/checkout, to: payments/charge, port: https, expect: allowed}
- {from: shop/web, to: shop/statefulset/db, port: 5432/tcp, expect: denied}
- name: nothing outside reaches the database
  from: 203.0.113.7
  to: shop/statefulset/db
  port: 5432
  expect: denied
