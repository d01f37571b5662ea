name: platform
runtime: nodejs
description: What the services of a stage share.
