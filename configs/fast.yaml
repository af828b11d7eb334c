optimizer:
  name: muon
