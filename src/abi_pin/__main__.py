from abi_pin.cli import main

main(is_own_first=True)
