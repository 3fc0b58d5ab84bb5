"""Differentiable virtual instruments in JAX, with environments and graders on top.

Names load on first use, so importing the package does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from probegym.analysts.crystal.robust.reconstruct import reconstruct as reconstruct
    from probegym.analysts.crystal.solve import solve as solve
    from probegym.analysts.crystal.training import train_classifier as train_classifier
    from probegym.analysts.llm.model import Model as Model
    from probegym.analysts.stem.analysis import analyse as analyse
    from probegym.analysts.stem.columns import ColumnAnalyst as ColumnAnalyst
    from probegym.analysts.stem.heuristic import HeuristicAnalyst as HeuristicAnalyst
    from probegym.analysts.stem.networks import Widths as Widths
    from probegym.analysts.stem.trained import TrainedAnalyst as TrainedAnalyst
    from probegym.analysts.stem.training import train as train
    from probegym.analysts.stm.analysis import analyse_stm as analyse_stm
    from probegym.benchmarks.agents import Agent as Agent
    from probegym.benchmarks.agents import make_agent as make_agent
    from probegym.benchmarks.catalogue import catalogue as catalogue
    from probegym.benchmarks.crystal.controls import controls as controls
    from probegym.benchmarks.crystal.ladder import ladder as ladder
    from probegym.benchmarks.demo import demo as demo
    from probegym.benchmarks.doctor.run import doctor as doctor
    from probegym.benchmarks.gate import Plan as Plan
    from probegym.benchmarks.gate import Probe as Probe
    from probegym.benchmarks.gate import audit as audit
    from probegym.benchmarks.grid import run as run
    from probegym.benchmarks.llm.imitation import export_episodes as export_episodes
    from probegym.benchmarks.llm.rewards import design_reward as design_reward
    from probegym.benchmarks.llm.serving import serve as serve
    from probegym.benchmarks.llm.states import collect_states as collect_states
    from probegym.benchmarks.llm.states import stored_states as stored_states
    from probegym.benchmarks.neutron.leaks import audit_run as audit_run
    from probegym.benchmarks.neutron.leaks import probe_memory as probe_memory
    from probegym.benchmarks.neutron.training import train_designer as train_designer
    from probegym.benchmarks.report import report as report
    from probegym.benchmarks.results import load_results as load_results
    from probegym.benchmarks.results import load_trace as load_trace
    from probegym.benchmarks.results import load_transcript as load_transcript
    from probegym.benchmarks.runner import evaluate as evaluate
    from probegym.benchmarks.runner import rescore as rescore
    from probegym.benchmarks.speed.run import speed as speed
    from probegym.benchmarks.stem.agent_training import train_agent as train_agent
    from probegym.benchmarks.stem.network_policy import NetworkPolicy as NetworkPolicy
    from probegym.benchmarks.stm.protocols import play_stm as play_stm
    from probegym.benchmarks.stm.training import train_stm as train_stm
    from probegym.envs.compmat.staging import check_task as check_task
    from probegym.envs.compmat.staging import grade_workspace as grade_workspace
    from probegym.envs.compmat.staging import stage as stage
    from probegym.envs.core import Env as Env
    from probegym.envs.core import Instance as Instance
    from probegym.envs.core import Status as Status
    from probegym.envs.core import Timestep as Timestep
    from probegym.envs.crystal.env import Move as Move
    from probegym.envs.episode import Episode as Episode
    from probegym.envs.hosted import HostedEnv as HostedEnv
    from probegym.envs.hosted import HostedTask as HostedTask
    from probegym.envs.hosted import Reply as Reply
    from probegym.envs.hosted import Script as Script
    from probegym.envs.hosted import Session as Session
    from probegym.envs.neutron.env import Submission as Submission
    from probegym.envs.neutron.task import export_instrument as export_instrument
    from probegym.envs.rollout import rollout as rollout
    from probegym.envs.stem.actions import Action as Action
    from probegym.envs.stem.actions import ActionType as ActionType
    from probegym.envs.stem.flat import FlatSpaces as FlatSpaces
    from probegym.envs.stepped import open_episode as open_episode
    from probegym.envs.stm.conditioning import Treatment as Treatment
    from probegym.envs.stm.experiment import Experiment as Experiment
    from probegym.envs.stm.manipulation import Stroke as Stroke
    from probegym.envs.stm.manual import briefing as briefing
    from probegym.envs.stm.tcp.server import NanonisServer as NanonisServer
    from probegym.envs.stm.tcp.server import serve_tcp as serve_tcp
    from probegym.envs.stm.verify import verify_stm as verify_stm
    from probegym.envs.task import Task as Task
    from probegym.envs.task import make_instance as make_instance
    from probegym.envs.task import make_instances as make_instances
    from probegym.envs.task import make_task as make_task
    from probegym.envs.tools import Tool as Tool
    from probegym.kernels.compmat.potentials import Morse as Morse
    from probegym.kernels.compmat.potentials import SecondMomentEam as SecondMomentEam
    from probegym.kernels.compmat.transmission import Junction as Junction
    from probegym.kernels.compmat.transmission import Lead as Lead
    from probegym.kernels.poisson import poisson as poisson
    from probegym.kernels.stm.surface_state import Band as Band
    from probegym.oracle.crystal.ceiling import ceiling as ceiling
    from probegym.oracle.crystal.ceiling import ceilings as ceilings
    from probegym.oracle.crystal.placement import place_cameras as place_cameras
    from probegym.oracle.verdict import Verdict as Verdict
    from probegym.oracle.verdict import check as check
    from probegym.physics.compmat.bonds import make_bonds as make_bonds
    from probegym.physics.compmat.bonds import neighbour_bonds as neighbour_bonds
    from probegym.physics.compmat.bonds import shell_bonds as shell_bonds
    from probegym.physics.compmat.eam_files import read_eam_alloy as read_eam_alloy
    from probegym.physics.compmat.equation_of_state import (
        fit_equation_of_state as fit_equation_of_state,
    )
    from probegym.physics.compmat.ferroelectrics import landau_devonshire as landau_devonshire
    from probegym.physics.compmat.infrared import lorentz as lorentz
    from probegym.physics.compmat.infrared import near_field_flux as near_field_flux
    from probegym.physics.compmat.infrared import permittivity as permittivity
    from probegym.physics.compmat.infrared import thermal_wavenumbers as thermal_wavenumbers
    from probegym.physics.compmat.junctions import conductance_nodes as conductance_nodes
    from probegym.physics.compmat.junctions import phonon_conductance as phonon_conductance
    from probegym.physics.compmat.junctions import phonon_junction as phonon_junction
    from probegym.physics.compmat.junctions import phonon_transmission as phonon_transmission
    from probegym.physics.compmat.lammps_outputs import read_lammps_dump as read_lammps_dump
    from probegym.physics.compmat.lammps_outputs import read_lammps_log as read_lammps_log
    from probegym.physics.compmat.monte_carlo import binder_crossing as binder_crossing
    from probegym.physics.compmat.monte_carlo import spin_monte_carlo as spin_monte_carlo
    from probegym.physics.compmat.phonons import dynamical_matrix as dynamical_matrix
    from probegym.physics.compmat.phonons import force_constants as force_constants
    from probegym.physics.compmat.phonons import phonon_frequencies as phonon_frequencies
    from probegym.physics.compmat.phonons import spring_constants as spring_constants
    from probegym.physics.compmat.saddles import find_hop as find_hop
    from probegym.physics.compmat.saddles import find_saddle as find_saddle
    from probegym.physics.compmat.saddles import relax_atoms as relax_atoms
    from probegym.physics.compmat.spin_waves import magnon_energies as magnon_energies
    from probegym.physics.compmat.substitutions import substitution_classes as substitution_classes
    from probegym.physics.compmat.tight_binding import band_energies as band_energies
    from probegym.physics.compmat.tight_binding import berry_phase as berry_phase
    from probegym.physics.compmat.tight_binding import chern_number as chern_number
    from probegym.physics.compmat.tight_binding import hall_conductivity as hall_conductivity
    from probegym.physics.compmat.tight_binding import tight_binding as tight_binding
    from probegym.physics.crystal.cameras import read_cameras as read_cameras
    from probegym.physics.crystal.certificate import certify as certify
    from probegym.physics.crystal.crystal import Crystal as Crystal
    from probegym.physics.crystal.crystal import read_crystals as read_crystals
    from probegym.physics.crystal.generator import generate_crystal as generate_crystal
    from probegym.physics.crystal.generator import generate_crystals as generate_crystals
    from probegym.physics.crystal.render import draw_scene as draw_scene
    from probegym.physics.crystal.render import make_scene as make_scene
    from probegym.physics.crystal.render import render as render
    from probegym.physics.crystal.render import render_all as render_all
    from probegym.physics.crystal.symmetry import label_crystal as label_crystal
    from probegym.physics.crystal.triangulation import Projections as Projections
    from probegym.physics.crystal.triangulation import triangulate as triangulate
    from probegym.physics.crystal.views import Views as Views
    from probegym.physics.errors import InputError as InputError
    from probegym.physics.executor import Executor as Executor
    from probegym.physics.neutron.beamline import Beamline as Beamline
    from probegym.physics.neutron.design import design as design
    from probegym.physics.neutron.drawing import draw as draw
    from probegym.physics.neutron.instr_file import read_instrument as read_instrument
    from probegym.physics.neutron.instrument import Component as Component
    from probegym.physics.neutron.instrument import Instrument as Instrument
    from probegym.physics.neutron.mccode import write_folder as write_folder
    from probegym.physics.neutron.run import scan as scan
    from probegym.physics.neutron.run import trace as trace
    from probegym.physics.seeds import truth_stream as truth_stream
    from probegym.physics.settings import Settings as Settings
    from probegym.physics.stem.image import StemImage as StemImage
    from probegym.physics.stem.measurement import Findings as Findings
    from probegym.physics.stem.measurement import FindingType as FindingType
    from probegym.physics.stem.microscope import Microscope as Microscope
    from probegym.physics.stem.microscope import Numerics as Numerics
    from probegym.physics.stem.microscope import Scan as Scan
    from probegym.physics.stem.simulation import Simulation as Simulation
    from probegym.physics.stem.simulation import simulate as simulate
    from probegym.physics.stem.specimen import Specimen as Specimen
    from probegym.physics.stem.specimen import make_specimen as make_specimen
    from probegym.physics.stem.worlds.saving import import_image as import_image
    from probegym.physics.stem.worlds.saving import make_world as make_world
    from probegym.physics.stem.worlds.saving import save_world as save_world
    from probegym.physics.stem.worlds.world_file import read_world as read_world
    from probegym.physics.stm.corral import corral_map as corral_map
    from probegym.physics.stm.corral import corral_spectrum as corral_spectrum
    from probegym.physics.stm.drawing import show_measurement as show_measurement
    from probegym.physics.stm.nanonis import read_measurement as read_measurement
    from probegym.physics.stm.nanonis import write_measurement as write_measurement
    from probegym.physics.structures.read import read_structure as read_structure

_PUBLIC = {
    "analysts.crystal.robust.reconstruct": "reconstruct",
    "analysts.crystal.solve": "solve",
    "analysts.crystal.training": "train_classifier",
    "analysts.llm.model": "Model",
    "analysts.stem.analysis": "analyse",
    "analysts.stem.columns": "ColumnAnalyst",
    "analysts.stem.heuristic": "HeuristicAnalyst",
    "analysts.stem.networks": "Widths",
    "analysts.stem.trained": "TrainedAnalyst",
    "analysts.stem.training": "train",
    "analysts.stm.analysis": "analyse_stm",
    "benchmarks.agents": "Agent make_agent",
    "benchmarks.catalogue": "catalogue",
    "benchmarks.crystal.controls": "controls",
    "benchmarks.crystal.ladder": "ladder",
    "benchmarks.demo": "demo",
    "benchmarks.doctor.run": "doctor",
    "benchmarks.gate": "Plan Probe audit",
    "benchmarks.grid": "run",
    "benchmarks.llm.imitation": "export_episodes",
    "benchmarks.llm.rewards": "design_reward",
    "benchmarks.llm.serving": "serve",
    "benchmarks.llm.states": "collect_states stored_states",
    "benchmarks.neutron.leaks": "audit_run probe_memory",
    "benchmarks.neutron.training": "train_designer",
    "benchmarks.report": "report",
    "benchmarks.results": "load_results load_trace load_transcript",
    "benchmarks.runner": "evaluate rescore",
    "benchmarks.speed.run": "speed",
    "benchmarks.stem.agent_training": "train_agent",
    "benchmarks.stem.network_policy": "NetworkPolicy",
    "benchmarks.stm.protocols": "play_stm",
    "benchmarks.stm.training": "train_stm",
    "envs.compmat.staging": "check_task grade_workspace stage",
    "envs.core": "Env Instance Status Timestep",
    "envs.crystal.env": "Move",
    "envs.episode": "Episode",
    "envs.hosted": "HostedEnv HostedTask Reply Script Session",
    "envs.neutron.env": "Submission",
    "envs.neutron.task": "export_instrument",
    "envs.rollout": "rollout",
    "envs.stem.actions": "Action ActionType",
    "envs.stem.flat": "FlatSpaces",
    "envs.stepped": "open_episode",
    "envs.stm.conditioning": "Treatment",
    "envs.stm.experiment": "Experiment",
    "envs.stm.manipulation": "Stroke",
    "envs.stm.manual": "briefing",
    "envs.stm.tcp.server": "NanonisServer serve_tcp",
    "envs.stm.verify": "verify_stm",
    "envs.task": "Task make_instance make_instances make_task",
    "envs.tools": "Tool",
    "kernels.compmat.potentials": "Morse SecondMomentEam",
    "kernels.compmat.transmission": "Junction Lead",
    "kernels.poisson": "poisson",
    "kernels.stm.surface_state": "Band",
    "oracle.crystal.ceiling": "ceiling ceilings",
    "oracle.crystal.placement": "place_cameras",
    "oracle.verdict": "Verdict check",
    "physics.compmat.bonds": "make_bonds neighbour_bonds shell_bonds",
    "physics.compmat.eam_files": "read_eam_alloy",
    "physics.compmat.equation_of_state": "fit_equation_of_state",
    "physics.compmat.ferroelectrics": "landau_devonshire",
    "physics.compmat.infrared": "lorentz near_field_flux permittivity thermal_wavenumbers",
    "physics.compmat.junctions": (
        "conductance_nodes phonon_conductance phonon_junction phonon_transmission"
    ),
    "physics.compmat.lammps_outputs": "read_lammps_dump read_lammps_log",
    "physics.compmat.monte_carlo": "binder_crossing spin_monte_carlo",
    "physics.compmat.phonons": (
        "dynamical_matrix force_constants phonon_frequencies spring_constants"
    ),
    "physics.compmat.saddles": "find_hop find_saddle relax_atoms",
    "physics.compmat.spin_waves": "magnon_energies",
    "physics.compmat.substitutions": "substitution_classes",
    "physics.compmat.tight_binding": (
        "band_energies berry_phase chern_number hall_conductivity tight_binding"
    ),
    "physics.crystal.cameras": "read_cameras",
    "physics.crystal.certificate": "certify",
    "physics.crystal.crystal": "Crystal read_crystals",
    "physics.crystal.generator": "generate_crystal generate_crystals",
    "physics.crystal.render": "draw_scene make_scene render render_all",
    "physics.crystal.symmetry": "label_crystal",
    "physics.crystal.triangulation": "Projections triangulate",
    "physics.crystal.views": "Views",
    "physics.errors": "InputError",
    "physics.executor": "Executor",
    "physics.neutron.beamline": "Beamline",
    "physics.neutron.design": "design",
    "physics.neutron.drawing": "draw",
    "physics.neutron.instr_file": "read_instrument",
    "physics.neutron.instrument": "Component Instrument",
    "physics.neutron.mccode": "write_folder",
    "physics.neutron.run": "scan trace",
    "physics.seeds": "truth_stream",
    "physics.settings": "Settings",
    "physics.stem.image": "StemImage",
    "physics.stem.measurement": "FindingType Findings",
    "physics.stem.microscope": "Microscope Numerics Scan",
    "physics.stem.simulation": "Simulation simulate",
    "physics.stem.specimen": "Specimen make_specimen",
    "physics.stem.worlds.saving": "import_image make_world save_world",
    "physics.stem.worlds.world_file": "read_world",
    "physics.stm.corral": "corral_map corral_spectrum",
    "physics.stm.drawing": "show_measurement",
    "physics.stm.nanonis": "read_measurement write_measurement",
    "physics.structures.read": "read_structure",
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'probegym' has no attribute {name!r}")
        return getattr(importlib.import_module(f"probegym.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


for _suite, _task in {
    "stem": "defect_census",
    "stm": "tip_conditioning",
    "neutron": "guide_match",
    "crystal": "system",
    "": "stem/defect_census",
}.items():
    gymnasium.register(
        f"probegym/{_suite.title() or 'Task'}-v0",
        entry_point="probegym.envs.gym:GymEnv",
        vector_entry_point="probegym.envs.gym:GymVectorEnv",
        kwargs={"suite": _suite, "task": _task},
    )
for _suite, _task in {"compmat": "spin_waves", "": "compmat/spin_waves"}.items():
    gymnasium.register(
        f"probegym/{_suite.title() or 'Text'}-v0",
        entry_point="probegym.envs.gym_text:TextEnv",
        kwargs={"suite": _suite, "task": _task},
    )
