unit_tests += [
  ['home/test_frames', stream],
  ['home/test_session', stream],
]
