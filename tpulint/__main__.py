from tpulint.cli import start

start()
