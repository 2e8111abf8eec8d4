# The suite runs many locations at once, whose usual requests would not fit on a machine with two cores.
operator:
  resources: {requests: {cpu: 10m}}
gateway:
  resources: {requests: {cpu: 25m}}
clusters:
  resources: {small: {requests: {cpu: 40m, memory: 256Mi}}}
