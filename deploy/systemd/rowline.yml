# Install as /etc/rowline/rowline.yml, with your own `watch` and `sink`.
state: /var/lib/rowline

serve:
  port: 5050
  watch:
    - /srv/lake
  sink:
    - marquez+http://localhost:5000?name=marquez
