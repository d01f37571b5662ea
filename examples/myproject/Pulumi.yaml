name: myproject
runtime: python
description: A web server behind a load balancer.
