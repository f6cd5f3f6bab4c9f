# Written by neurodeploy.
build:
  cmake: .
