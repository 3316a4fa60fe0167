- id: abi-pin
  name: abi-pin
  description: Check that the locked native extensions fit the locked framework
  entry: abi-pin check
  language: python
  files: (^|/)(uv\.lock|poetry\.lock|pylock(\.[^./]+)?\.toml|requirements[^/]*\.txt)$
  require_serial: true
