"""hwmatrix clean"""

import click


@click.command("clean")
@click.option("--results", "only_results", is_flag=True, help="Only the stored results.")
@click.option("--images", is_flag=True, help="Also hwmatrix's Docker images.")
@click.option("--dry-run", is_flag=True, help="Show the sizes, and remove nothing.")
def command(only_results: bool, images: bool, dry_run: bool) -> int:
    """Free the cache. What a run under way uses is kept."""
    from rich.filesize import decimal

    from hwmatrix.base.text import escape_controls
    from hwmatrix.base.workspace import cache_folder
    from hwmatrix.commands.clean import clean_cache, clean_images

    parts = clean_cache(["results"] if only_results else ["layers", "results", "scans", "downloads"], dry_run)
    parts += [clean_images(dry_run)] if images else []
    for part in parts:
        kept = f"; {part.in_use:,} kept for a run under way" if part.in_use else ""
        click.echo(f"{decimal(part.size):>10}  {part.what} ({part.items:,}){kept}")
    total = decimal(sum(part.size for part in parts))
    click.echo(
        f"{total:>10}  {'would be freed' if dry_run else 'freed'} in {escape_controls(str(cache_folder()))}"
    )
    return 0
