unit_tests += [
  ['stream/test_frames', stream],
]
