from shipdet.cli import app

app()
