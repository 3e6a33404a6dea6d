unit_tests += [
  ['copy/test_sftp', copy],
]
