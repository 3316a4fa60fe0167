"""What the tests share: a tiny framework, a tiny project, environments and the command line."""
