"""Fetching, embedding and discarding slides, so that a cohort passes through a small disk."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from heapq import nlargest
from pathlib import Path

from bench.download import STATE
from bench.download.plan import DownloadPlan, make_plan
from bench.download.remote import Remote, partial
from bench.download.server import Server
from bench.download.transfer import checksum_matches, fetch, note_failure, resumable_bytes
from milzoo.data.ids import slide_id
from milzoo.errors import InputError
from milzoo.prefetch import prefetch
from milzoo.progress import track
from milzoo.slides.prepare import check_folder, is_prepared, prepare_slides
from milzoo.slides.settings import Preparation


@dataclass(frozen=True)
class SlideStreamer:
    """
    Attributes:
        folder: The data folder. Its slides are embedded where they lie, and stay.
        transfers: How many slides are fetched while one is embedded.
    """

    folder: Path
    features: Path
    settings: Preparation
    device: str
    transfers: int

    def plan(self, slides: Sequence[Remote], verify: bool = False) -> DownloadPlan:
        check_folder([slide_id(slide.name) for slide in slides], self.features, self.settings)
        embedded: list[Remote] = []
        left: list[Remote] = []
        blocked = {}
        for slide in slides:
            try:
                done = is_prepared(slide.name, self.features, self.settings)
            except InputError as error:
                blocked[slide.name] = str(error)
            else:
                (embedded if done else left).append(slide)
        found = make_plan(left, self.folder, verify)
        wanted = {slide: self._scratch_path(slide) for slide in found.wanted}
        have = sum(
            s.size if path.exists() else resumable_bytes(s, path) for s, path in wanted.items()
        )
        sizes = [slide.size for slide in wanted]
        disk = max(0, sum(nlargest(self.transfers + 1, sizes)) - have)
        blocked |= found.blocked
        return DownloadPlan(wanted, found.present, embedded, blocked, sum(sizes) - have, disk)

    def run(self, server: Server, plan: DownloadPlan) -> dict[str, str]:
        """Embed the slides of `plan`. Returns the reason for each that failed, by name."""
        paths = plan.present | plan.wanted
        failed: dict[str, str] = {}

        def fetch_slide(slide: Remote) -> str | None:
            if slide in plan.present or self._is_fetched(slide):
                return None
            return fetch(server, slide, paths[slide])

        for slide in filter(self._is_fetched, plan.embedded):  # left behind by an interrupted run
            self._scratch_path(slide).unlink()
        # The server closes first, so that a stopped run does not wait for the next slide.
        with closing(prefetch(fetch_slide, paths, self.transfers)) as fetched, closing(server):
            for slide in track(paths, "Embedding", len(paths), len(plan.embedded), "slides"):
                if fault := next(fetched)[1].result():
                    partial(self._scratch_path(slide)).unlink(missing_ok=True)
                else:
                    (made,) = prepare_slides(
                        [paths[slide]], self.features, self.settings, self.device
                    )
                    fault = made.cause
                    # A slide that failed is deleted too, or many of them would fill the disk.
                    if slide in plan.wanted:
                        self._scratch_path(slide).unlink()
                if fault:
                    note_failure(failed, slide, fault)
        return failed

    def _scratch_path(self, slide: Remote) -> Path:
        return self.folder / STATE / "slides" / slide.name

    def _is_fetched(self, slide: Remote) -> bool:
        """Whether a run that was stopped left the whole slide."""
        return self._scratch_path(slide).is_file() and checksum_matches(
            slide, self._scratch_path(slide)
        )
