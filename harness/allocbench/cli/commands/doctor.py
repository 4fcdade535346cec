"""allocbench doctor"""

import click


@click.command("doctor")
def command() -> int:
    """Show what this machine can run, and how to get the rest."""
    from allocbench.analyse.report import Cell, Table
    from allocbench.cli import checkups
    from allocbench.render import terminal

    states = {
        "ok": Cell("ok", tone="good"),
        "note": Cell("note", tone="bad"),
        "absent": Cell("absent", tone="muted"),
        "missing": Cell("missing", tone="failed"),
    }
    findings = checkups.examine()
    rows = [[Cell(f.subject), states[f.state], Cell(f.detail)] for f in findings]
    table = Table("This machine", ["what", "state", "detail"], rows, text_columns=3)
    click.echo(terminal.to_text([table], coloured=True), nl=False)
    return 1 if any(finding.state == "missing" for finding in findings) else 0
