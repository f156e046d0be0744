"""From images to a judged model. It starts cheaply, and spends more only on images that stay unplaced."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from hardmine_nerf.posing.request import Findings, Pair, Request
from hardmine_nerf.posing.sfm.calibration import polish, recalibrated, zoom_of
from hardmine_nerf.posing.sfm.features import FEW, MANY
from hardmine_nerf.posing.sfm.graph import Cameras, Progress, ViewGraph
from hardmine_nerf.posing.sfm.judging import absences, drop_doubtful, largest_group, model_fault
from hardmine_nerf.posing.sfm.lenses import guess_cameras, lens_of
from hardmine_nerf.posing.sfm.mapper import Mapper
from hardmine_nerf.posing.sfm.models import Model, cameras_of, placed, renumbered
from hardmine_nerf.posing.sfm.motion import motion_fault
from hardmine_nerf.posing.sfm.retrieval import alike_pairs, pairs_of, similarities

_STAGES = {
    "finding features": (0.0, 0.45),
    "matching": (0.45, 0.66),
    "finding the lens": (0.66, 0.69),
    "checking the matches": (0.69, 0.72),
    "placing": (0.72, 0.91),
    "trying harder": (0.91, 0.95),
    "refining": (0.95, 1.0),
}
"""Where each starts and ends, as shares of the usual time."""
_ROUNDS, _IMAGES_PER_ROUND, _MORE_PAIRS, _DEEP_PAIRS = 6, 24, 16, 3
_NEARLY_ALL, _OWN_CAMERA_MATCHES = 0.8, 50
_HOPELESS, _WRONG_FLAG = 3.5, 1.5
"""The gravity of a fault at which no poses are given. Less may be a passer-by, unless the lens was dictated."""
_MOST = 0.6
"""A model with a smaller share of the images may have started in the wrong place."""


class Search:
    def __init__(self, request: Request, report: Callable[[float, str], None]) -> None:
        self.graph, self._request, self._report = ViewGraph(request), request, report
        self._cameras: Cameras = []
        self._alike = np.zeros((0, 0))
        self._everything = set(range(len(self.graph)))

    def run(self) -> tuple[Model | None, Findings]:
        graph = self.graph
        guesses = self._link()
        self._stage("placing")(0)
        doubt = motion_fault(graph, self._cameras)
        if doubt not in (None, "shallow"):
            return None, Findings(doubt, {}, [])
        model, dropped = self._try_harder(self._first_model(guesses)), set[int]()
        if model and model.num_points3D():
            self._stage("refining")(0)
            polish(model, graph.threads)
            dropped = drop_doubtful(graph, model)
        absent = absences(graph, placed(model), dropped)
        if model is None or not placed(model):
            # Views that match well and can't be placed have too short a baseline.
            return None, Findings("shallow" if not dropped and largest_group(graph) > 2 else doubt, absent, [])
        fault, gravity = model_fault(graph, model)
        if fault and (doubt or gravity > (_HOPELESS if self._request.lens == "auto" else _WRONG_FLAG)):
            return None, Findings(doubt or fault, absent, [])
        lenses = sorted({lens_of(model.images[image].camera) for image in placed(model)})
        return model, Findings(doubt or fault, absent, lenses, zoom_of(graph, model))

    def _link(self) -> list[Cameras]:
        """Gives the guesses at the cameras, and takes the first."""
        graph = self.graph
        graph.extract(self._stage("finding features"))
        self._stage("matching")(0)
        self._alike = similarities(len(graph), lambda image: graph.store.descriptors(image, FEW))
        alike = alike_pairs(self._alike, [shot.clip for shot in graph.shots])
        pairs = graph.match(alike.union(self._request.pairs), FEW, self._stage("matching"))
        self._stage("finding the lens")(0)
        guesses = guess_cameras(graph, self._request.lens)
        self._cameras = guesses[0]
        graph.verify(pairs, self._cameras, self._stage("checking the matches"))
        return guesses

    def _first_model(self, guesses: list[Cameras]) -> Model | None:
        """From the first guess that places what is well linked, without a fault. Or else from the best."""
        graph, tries = self.graph, []
        for cameras in guesses:
            self._use(cameras)
            model = self._recalibrate(self._start())
            gravity = model_fault(graph, model)[1] if model else np.inf
            tries.append((len(placed(model)) / max(gravity, 1), model, self._cameras))
            if tries[-1][0] >= _NEARLY_ALL * largest_group(graph):
                break
        _, model, cameras = max(tries, key=lambda each: each[0])
        self._use(cameras)
        return model

    def _use(self, cameras: Cameras) -> None:
        """Only between pinholes do the links not depend on the cameras."""
        if cameras is not self._cameras and not all(each.is_perspective_pinhole() for each in cameras + self._cameras):
            self.graph.verify(sorted(self.graph.matches), cameras)
        self._cameras = cameras

    def _stage(self, name: str) -> Progress:
        start, end = _STAGES[name]
        return lambda share: self._report(start + share * (end - start), name)

    def _counting(self, name: str) -> Callable[[int], None]:
        return lambda count: self._stage(name)(count / len(self.graph))

    def _start(self, eager: bool = False, stage: str = "placing") -> Model | None:
        """The largest model. Another is only sought while it could be larger."""
        best, left = None, set(self._everything)
        while len(left) > max(len(placed(best)), 2):
            if not (model := Mapper(self.graph, self._cameras, left, eager).start(self._counting(stage))):
                break
            best, left = max(best, model, key=lambda each: len(placed(each))), left - placed(model)
        return best

    def _recalibrate(self, model: Model | None) -> Model | None:
        """Twice at most: a wrong lens has cost the model the very points that show it best."""
        for _ in range(2):
            if not (model and (fit := recalibrated(self.graph, model, self._cameras, self._request.lens))):
                break
            self._use(fit.cameras)
            mapper = Mapper(self.graph, fit.cameras, self._everything)
            model = mapper.extend(fit.model, self._counting("placing"), keep_points=False)
        return model

    def _try_harder(self, model: Model | None) -> Model | None:
        tried: set[int] = set()
        first = len(placed(model))
        for attempt in range(_ROUNDS):
            known = placed(model)
            if known == self._everything:
                break
            self._stage("trying harder")(attempt / _ROUNDS)
            if model:
                self._cameras = cameras_of(model, self._cameras)
            tried |= self._link_harder(known, tried)
            if len(known) < _MOST * len(self.graph) and attempt == 0:
                model = max(model, self._start(True, "trying harder"), key=lambda each: len(placed(each)))
            if model and placed(model) == known:
                model = self._extend(model)
            if len(placed(model)) <= len(known):
                break
        return self._recalibrate(model) if len(placed(model)) > 1.25 * first else model

    def _extend(self, model: Model) -> Model:
        """What doesn't fit with its group's camera is tried with one of its own, as it may be zoomed."""
        self._cameras = cameras_of(model, self._cameras)
        model = Mapper(self.graph, self._cameras, self._everything, True).extend(model, lambda _: None)
        cameras, strengths, known = cameras_of(model, self._cameras), self.graph.strengths(), placed(model)
        linked = (image for image in self._everything - known if strengths[image].max() > _OWN_CAMERA_MATCHES)
        own = [image for image in linked if cameras[image].is_perspective_pinhole()]
        if not own:
            return model
        for image in own:
            cameras[image] = renumbered(cameras[image], len(cameras) + image)
            cameras[image].has_prior_focal_length = False
        return Mapper(self.graph, cameras, self._everything).extend(model, lambda _: None)

    def _link_harder(self, known: set[int], tried: set[int]) -> set[int]:
        """More pairs, and then more features, for the unplaced images that are nearest to the model. Gives those."""
        graph, anchors = self.graph, sorted(known or self._everything)

        def best(image: int, among: list[int], scores: np.ndarray, count: int) -> list[int]:
            return sorted(set(among) - {image}, key=lambda other: -scores[image, other])[:count]

        scores = graph.strengths() + self._alike
        waiting = sorted(self._everything - known, key=lambda image: (image in tried, -scores[image, anchors].max()))
        waiting = waiting[: max(_IMAGES_PER_ROUND, len(graph) // 8)]
        more = {pair for image in waiting for pair in pairs_of(image, best(image, anchors, self._alike, _MORE_PAIRS))}
        graph.verify(graph.match(more), self._cameras)
        scores, deep = graph.strengths() + self._alike, set[Pair]()
        for (one, other), matches in graph.matches.items():
            scores[[one, other], [other, one]] += len(matches) / 10
        for image in waiting:
            partners = best(image, anchors, scores, _DEEP_PAIRS)
            deep |= pairs_of(image, partners + best(image, sorted(self._everything), scores, _DEEP_PAIRS))
            # The new features only help once they have points.
            deep.update(pair for pair in combinations(sorted(partners), 2) if pair in graph.links)
        graph.verify(graph.match(deep, MANY), self._cameras)
        return set(waiting)
