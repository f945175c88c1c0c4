# The two values that have no default.
image:
  repository: example.com/platform/autometer
database:
  existingSecret: autometer-database
