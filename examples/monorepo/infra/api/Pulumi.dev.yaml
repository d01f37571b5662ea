config:
  api:version: "1.27"
