"""A plan says what a task wants of Pulumi's engine, and one runner carries out every plan."""
