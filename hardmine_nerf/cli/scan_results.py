"""A scan's last stage: the splats, the files to share, and the evidence for the verdict."""

from hardmine_nerf.cli.export_sources import RunSource
from hardmine_nerf.export.formats.interface import SceneOptions
from hardmine_nerf.export.outputs import write_outputs
from hardmine_nerf.export.splat_scene import moved_splats
from hardmine_nerf.progress import Bar
from hardmine_nerf.scanning import evidence
from hardmine_nerf.scanning.folder import ScanFolder
from hardmine_nerf.scanning.schedule import Schedule
from hardmine_nerf.scanning.verdict import Evidence
from hardmine_nerf.splats.scoring import splat_painter
from hardmine_nerf.splats.settings import SplatSettings

_HURRIED_SECONDS, _HURRIED_SECONDS_A_PHOTO = 50, 0.5


def make_results(folder: ScanFolder, schedule: Schedule, options: SceneOptions) -> Evidence:
    config, settings = folder.run / "config.yml", SplatSettings(schedule.splat_seconds, None, schedule.max_splats)
    source = RunSource(config, options)
    scene = source.splats(settings)
    with Bar("Writing the files") as bar:
        with folder.replacing_results() as drafts:
            write_outputs(source, drafts, [settings], written=lambda path: bar.show(0.5 + drafts.index(path) / 8))
        bar.show(0.8, "checking the result")
        run, photos = source.run, source.photos()[0]
        splats = moved_splats(source.splats_in_capture(settings).splats, run.training_cameras.placement)
        splats = splats._replace(means=splats.means.float())
        count, seconds = len(run.training_cameras.poses), schedule.field_seconds + schedule.all_splat_seconds
        return Evidence(
            photos=count,
            blur=photos and evidence.blur(photos.views),
            orbit_degrees=scene.stage.orbit_degrees(),
            psnr=photos and evidence.match_psnr(splat_painter(splats, run.scene), photos),
            hurried=seconds < max(_HURRIED_SECONDS, _HURRIED_SECONDS_A_PHOTO * count),
        )
