name: api
runtime: nodejs
description: An API with its config, its password and its migration.
