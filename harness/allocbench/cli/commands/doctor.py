"""allocbench doctor"""

import click


@click.command("doctor")
def command() -> int:
    """Show what this machine can run, and how to get the rest."""
    from allocbench.cli import doctor
    from allocbench.render import terminal
    from allocbench.render.report import Cell, Table

    states = {
        "ok": Cell("ok", tone="good"),
        "note": Cell("note", tone="bad"),
        "absent": Cell("absent", tone="muted"),
        "missing": Cell("missing", tone="failed"),
    }
    findings = doctor.examine()
    rows = [[Cell(f.subject), states[f.state], Cell(f.detail)] for f in findings]
    table = Table("This machine", ["what", "state", "detail"], rows, text_columns=3)
    click.echo(terminal.to_text([table], coloured=True), nl=False)
    return 1 if any(finding.state == "missing" for finding in findings) else 0
