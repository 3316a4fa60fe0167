"""The whole job, from the user's arguments to what was decided and done."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack

from abi_pin.core.environment import Environment
from abi_pin.core.errors import InputError
from abi_pin.core.processes import Progress
from abi_pin.core.target import Target
from abi_pin.indexes.configuration import settings_of
from abi_pin.resolve import stack
from abi_pin.resolve.context import Context, Options
from abi_pin.resolve.listed import read_listed
from abi_pin.resolve.request import Request, read_requests
from abi_pin.resolve.resolution import ResolveResult
from abi_pin.verdicts.described import emptied


def resolve(
    arguments: Sequence[str], environment: Environment, options: Options, progress: Progress
) -> ResolveResult:
    """Without `options.install`, the environment is not changed and nobody's build is run."""
    if options.pin and (
        os.path.isdir(options.pin) or not os.path.isdir(os.path.dirname(os.path.abspath(options.pin)))
    ):
        raise InputError(
            f"cannot write the pin file {options.pin}: it is a folder, or its folder does not exist"
        )
    _require_agreement(options)
    # An environment that is only described follows the configuration of the one that is here.
    here = Environment.locate(environment.python) if environment.is_imagined else environment
    if options.against:
        environment = emptied(environment)
    with ExitStack() as cleanup:
        listed = read_listed(options.requirement_files, here, progress)
        requests = []
        if arguments or listed.arguments or not options.requirement_files:
            requests = read_requests(
                [*arguments, *listed.arguments], environment, cleanup, progress, to_ship=options.install
            )
        else:
            progress(f"Warning: there is no requirement in {' or '.join(options.requirement_files)}")
        houses = (house for request in requests for house in request.wheelhouses)
        links = list(dict.fromkeys((*options.places.find_links, *houses)))
        options = options._replace(
            places=options.places._replace(find_links=links),
            repeated=[*arguments, *(word for path in options.requirement_files for word in ("-r", path))],
            listed_places=listed.places,
        )
        folders = [
            folder for each in requests if (folder := each.project.root if each.project else each.folder)
        ]
        context = Context(
            environment, options, cleanup, progress, listed.applied_to(settings_of(here, folders))
        )
        return resolve_requests(
            requests, stack.against(options.against, context) if options.against else context
        )


def _require_agreement(options: Options) -> None:
    if options.against and options.install:
        raise InputError(
            "--against names a build that is not installed, so it cannot go with --install. "
            "Ask for that build as a requirement, or write --pin FILE"
        )
    if options.against and options.channels:
        raise InputError(
            "--channel solves for the conda environment as it is, so it cannot go with --against"
        )


def requests_in(arguments: Sequence[str], context: Context) -> list[Request]:
    return read_requests(
        arguments, context.environment, context.cleanup, context.progress, to_ship=context.options.install
    )


def resolve_requests(requests: Sequence[Request], context: Context) -> ResolveResult:
    for request in requests:
        if request.file:
            context.restrict(request.name, request.file)
        if request.folder:
            context.require_buildable(request.name)
    requests = [_with_version(each, context) for each in requests]
    if context.options.channels:
        from abi_pin.resolve.conda import resolve_in_channels

        return resolve_in_channels(requests, context.varied(chooses_frameworks=False), _from_indexes)
    return _from_indexes(requests, context)


def _with_version(request: Request, context: Context) -> Request:
    """A project may leave its version to its own backend, which runs only for an install."""
    project, environment = request.project, context.environment
    if project is None or project.version or project.whole is None:
        return request
    if not context.options.install:
        return Request(request.requirement, folder=project.root)
    from abi_pin.building.own_backend import with_version

    context.require_buildable(request.name)
    target, framework = Target(environment), project.whole.framework or ""
    if not target.abis(framework):
        raise InputError(
            f"only {project.name}'s backend knows its version: install {framework} first, "
            "or set version in [tool.abi-pin]"
        )
    return request._replace(
        project=with_version(project, project.whole, target, context.places, context.progress)
    )


def _from_indexes(requests: Sequence[Request], context: Context) -> ResolveResult:
    plan = stack.plan_with_frameworks(requests, context)
    outcome = plan.outcome
    if outcome.ok and context.options.install:
        from abi_pin.resolve.install import install

        outcome, plan = install(requests, plan, context)
    elif any(each.action == "build" for each in (*outcome.resolutions, *outcome.dependencies)):
        from abi_pin.resolve.foresight import foreseen

        outcome = foreseen(requests, plan, context)
    if outcome.ok and context.options.pin:
        from abi_pin.resolve.pinning import write_pins

        write_pins(context.options.pin, plan, context)
    return outcome
