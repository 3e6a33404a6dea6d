unit_tests += [
  ['home/test_frames', stream],
  ['home/test_multiplexer', home],
  ['home/test_process', home],
  ['home/test_session', stream],
]
