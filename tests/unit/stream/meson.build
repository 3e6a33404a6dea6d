unit_tests += [
  ['stream/test_frames', stream],
  ['stream/test_session', stream],
]
