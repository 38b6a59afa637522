# The updates before and after each prediction. Every run includes this file. To ablate one: `~callbacks.prior`.
prototypes:
  _target_: ltta.callbacks.PrototypeUpdate
prior:
  _target_: ltta.callbacks.PriorUpdate
