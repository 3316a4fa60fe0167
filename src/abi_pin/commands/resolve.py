"""`resolve`: from the user's arguments to what was decided and done."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from abi_pin.commands.choosing import Choosing
from abi_pin.commands.listed import read_listed
from abi_pin.commands.next_steps import NextSteps
from abi_pin.commands.resolutions import Resolutions
from abi_pin.commands.resolve_result import ResolveResult
from abi_pin.core.environment import Environment
from abi_pin.core.errors import AbiPinError, InputError
from abi_pin.core.files import require_place_for_file
from abi_pin.core.problems import Verb
from abi_pin.examine import worlds
from abi_pin.indexes.configuration import settings_of
from abi_pin.indexes.usable import usable_files
from abi_pin.model.goal import Goal
from abi_pin.model.plan import Plan
from abi_pin.model.world import World
from abi_pin.solve.requests import read_requests
from abi_pin.solve.solver import solve
from abi_pin.solve.sources import Sources


class Options(NamedTuple):
    choosing: Choosing
    requirement_files: Sequence[str]
    install: bool
    pin: str | None
    pre: bool
    against: str | None
    no_import: bool


class _Unmeetable(AbiPinError):
    """What was installed or built on the way has shown that the goal cannot be met."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.unmet[0].reason)
        self.plan = plan


def resolve(arguments: Sequence[str], environment: Environment, options: Options) -> ResolveResult:
    """Without `options.install`, the environment is not changed and nobody's build is run."""
    _require_agreement(options, environment)
    with ExitStack() as cleanup:
        world, goal, sources = _question(arguments, environment, options, cleanup)
        repeated = [*arguments, *(word for path in options.requirement_files for word in ("-r", path))]
        steps = NextSteps(world, sources, repeated)
        view = Resolutions(world, goal, sources, steps)
        plan = solve(world, goal, sources)
        if plan.unmet:
            return view.of(plan)
        if environment.platform.is_windows and not environment.is_imagined:
            command = steps.speller.by_hand(
                (change.verb, change.name, change.version) for change in plan.moves
            )
            if options.install and command:
                from abi_pin.commands.by_hand import refusal

                raise refusal(command)
            result = view.foreseen(plan)._replace(command=command)
        elif not options.install:
            result = view.foreseen(plan)
        elif view.unasked(plan):
            return view.refusing_frameworks(plan)
        else:
            try:
                plan = _install(plan, world, goal, sources, options, steps)
            except _Unmeetable as failure:
                return view.of(failure.plan)
            result, world = view.of(plan)._replace(installed=True), worlds.installed(environment.reread())
        if result.ok and options.pin:
            from abi_pin.commands.pinning import write_pins

            write_pins(options.pin, plan, world, sources, is_done=options.install)
        return result


def _question(
    arguments: Sequence[str], environment: Environment, options: Options, cleanup: ExitStack
) -> tuple[World, Goal, Sources]:
    choosing, files, progress = options.choosing, options.requirement_files, options.choosing.progress
    # An environment that is only described follows the configuration of the one that is here.
    here = Environment.locate(environment.python) if environment.is_imagined else environment
    if options.against:
        from abi_pin.examine.elsewhere import imagined

        environment = imagined(environment)
    listed, requests = read_listed(files, here, progress), []
    if arguments or listed.arguments or not files:
        given = [*arguments, *listed.arguments]
        requests = read_requests(given, environment, cleanup, progress, to_ship=options.install)
    else:
        progress(f"Warning: there is no requirement in {' or '.join(files)}")
    houses = (house for request in requests for house in request.wheelhouses)
    places = choosing.places._replace(find_links=list(dict.fromkeys((*choosing.places.find_links, *houses))))
    folders = [
        folder
        for request in requests
        if (folder := request.project.root if request.project else request.folder)
    ]
    settings = listed.applied_to(settings_of(here, folders))
    sources = choosing._replace(places=places).sources(environment, cleanup, settings, listed.places)
    sources.require_supported(installs=options.install, pins=bool(options.pin))
    goal = choosing.goal._replace(
        wanted=[request._replace(channels=choosing.channels) for request in requests],
        adds_frameworks=not choosing.channels,
        pre=options.pre,
        is_for_install=options.install,
    )
    world = worlds.installed(environment)
    return _against(options.against, world, sources) if options.against else world, goal, sources


def _against(text: str, world: World, sources: Sources) -> World:
    """Return it with that recorded build, which has the index's file of it if there is one."""
    build = worlds.recorded(text, world.environment)
    if build.record and build.record.origin == "pip":
        same = sources.index_for(build.name).files_of(build.name, build.version)
        if wheels := usable_files(same, world.platform).wheels:
            build = build._replace(file=wheels[0], reader=sources.wheels)
    return worlds.with_build(world, build)


def _install(
    plan: Plan, world: World, goal: Goal, sources: Sources, options: Options, steps: NextSteps
) -> Plan:
    from abi_pin.apply.application import apply
    from abi_pin.apply.verification import FailedRelease, ImportTest, require_no_new
    from abi_pin.examine.examination import examine

    def replan(now: World, done: Plan) -> Plan:
        rest = solve(now, goal, sources)
        if rest.unmet:
            raise _Unmeetable(done._replace(changes=()).then(rest))
        return rest

    def require_no_harm(now: World) -> None:
        if problems is not None:
            require_no_new(examine(now).problems, problems)

    # Unlike pip, conda changes more than it is handed.
    problems = examine(world).problems if any(change.by_conda for change in plan.moves) else None
    for change in plan.changes:
        if command := change.verb is Verb.BUILD and steps.prebuilt(change):
            sources.progress(f"{change.name} has prebuilt wheels, which may save this build: {command}")
    try:
        named = [request.name for request in goal.wanted]
        test = ImportTest(options.choosing.import_timeout, sources.progress, options.no_import, named)
        return apply(plan, world, sources, replan, test, require_no_harm)
    except FailedRelease as failure:
        if failure.tried:
            failure.fix = steps.older(failure.name, failure.version)
        raise


def _require_agreement(options: Options, environment: Environment) -> None:
    pin, channels = options.pin, options.choosing.channels
    if pin:
        require_place_for_file(pin)
    if options.against and options.install:
        raise InputError(
            "--against names a build that is not installed, so it cannot go with --install. "
            "Ask for that build as a requirement, or write --pin FILE"
        )
    if channels and options.against:
        raise InputError(
            "--channel solves for the conda environment as it is, so it cannot go with --against"
        )
    if channels and not environment.is_conda:
        raise InputError(f"--channel needs a conda environment, and {environment.prefix} is not one")
    if channels and pin:
        raise InputError(
            "--pin writes a file for pip and uv, which cannot name conda packages: drop --channel"
        )
