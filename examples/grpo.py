"""Train a language model's LoRA on the neutron families' reward, with TRL.

    pip install ".[grpo]"
    python examples/grpo.py out/grpo --families guide_match

The defaults are NeutronGym's recipe (arXiv:2610.03631, appendix K), on one device. The same command
resumes a run. OUT/log.jsonl has a line for each update, and OUT/adapter-220 is the result.
"""

import argparse
import bisect
import itertools
import json
import os
import sys
from pathlib import Path

# JAX would take most of the card's memory, and a batch of rewards is quick on a CPU.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import numpy as np
import peft
import torch
import transformers
import trl
from datasets import Dataset
from transformers.trainer_utils import get_last_checkpoint

from probegym.benchmarks.llm.rewards import design_reward
from probegym.benchmarks.llm.states import collect_states, stored_states
from probegym.envs.neutron.task import family_task
from probegym.physics.errors import InputError
from probegym.physics.files import atomic_path, write_text

PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
TEMPLATE = {"enable_thinking": False}
PROMPT_TOKENS, LEAST_SPREAD = 6000, 1e-3
IMITATION_RATE, IMITATION_EPOCHS, IMITATION_TOKENS, IMITATION_SEED = 1e-4, 2, 8192, 20260913
ON_CPU = not torch.cuda.is_available()
COMMON = {
    "use_cpu": ON_CPU,
    "bf16": True,
    "activation_checkpointing": not ON_CPU,
    "logging_steps": 1,
    "report_to": "none",
}


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("out", type=Path)
    add("--model", default="Qwen/Qwen3-8B", help="a name on the Hugging Face hub, or a folder")
    add("--families", nargs="+", default=["guide_match"], help="several are pooled")
    add("--instances", type=count, default=300, help="of each family")
    add("--turns", type=count, default=10, help="at most, in an episode")
    add("--results", nargs="+", help="take the states from these folders, and play no episodes")
    add("--reward", default="ladder", choices=["ladder", "pass_fail"], help="of each reply")
    add("--updates", type=count, nargs="+", default=[120, 100], help="in each stage")
    add("--rates", type=float, nargs="+", default=[1e-5, 3e-5], help="each stage's learning rate")
    add("--kl", type=float, nargs="+", default=[0.02, 0.01], help="each stage's KL weight")
    add("--states", type=count, default=8, help="in an update")
    add("--group", type=count, default=8, help="replies to each state")
    add("--tokens", type=count, default=96, help="at most, in a reply")
    add("--batch", type=count, default=4, help="sequences in a backward pass, to fit the memory")
    add("--seed", type=int, default=20260916, help="of the training")
    add("--imitate", help="first imitate the episodes in this export")
    add("--step-tokens", type=count, default=32_000, help="in a step of imitation")
    options = parser.parse_args()
    if not len(options.updates) == len(options.rates) == len(options.kl):
        parser.error("--updates, --rates and --kl each take one value for every stage")
    if min(options.rates + options.kl) <= 0:
        parser.error("--rates and --kl must be positive")
    if options.group < 2 or options.states * options.group % options.batch:
        parser.error("--group must be 2 or more, and --batch must divide --states times --group")
    if options.imitate and not Path(options.imitate).is_file():
        parser.error(f"--imitate takes a file; got {options.imitate}")
    return options


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def read_lines(path):
    with Path(path).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file if line.strip()]


def write_lines(path, rows):
    write_text(path, "".join(f"{json.dumps(row)}\n" for row in rows))


def length(tokenizer, messages, tools=None):
    return len(tokenizer.apply_chat_template(messages, tools=tools, **TEMPLATE)["input_ids"])


def claim(options):
    """Take a new folder, or one that the same recipe began."""
    recipe = {name: value for name, value in vars(options).items() if name not in ("out", "batch")}
    record = options.out / "recipe.json"
    ours = record.exists() and json.loads(record.read_text()) == recipe
    if options.out.exists() and any(options.out.iterdir()) and not ours:
        raise InputError(f"{options.out} holds another run. Choose a new folder.")
    write_text(record, json.dumps(recipe))


def imitate(model, tokenizer, options):
    """Each reply is a completion of what came before it, so no prompt is in the loss."""
    rows, tokens = [], 0
    for line in read_lines(options.imitate):
        messages, tools = line["messages"], line.get("tools") or None
        if "images" in line:
            raise InputError(f"{options.imitate} has images, and this example trains on text.")
        if length(tokenizer, messages, tools) > IMITATION_TOKENS:
            continue
        for turn in (turn for turn, one in enumerate(messages) if one["role"] == "assistant"):
            pair = {"prompt": messages[:turn], "completion": [messages[turn]]}
            rows.append(pair | {"tools": json.dumps(tools), "chat_template_kwargs": TEMPLATE})
            tokens += length(tokenizer, messages[: turn + 1], tools)
    if not rows:
        raise InputError(f"{options.imitate} has no episode within {IMITATION_TOKENS} tokens.")
    passes = round(options.step_tokens * len(rows) / tokens / options.batch)
    config = trl.SFTConfig(
        str(options.out),
        learning_rate=IMITATION_RATE,
        num_train_epochs=IMITATION_EPOCHS,
        max_length=IMITATION_TOKENS,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=max(passes, 1),
        seed=IMITATION_SEED,
        save_strategy="no",
        **COMMON,
    )
    data = Dataset.from_list(rows, on_mixed_types="use_json")
    trl.SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer).train()
    with atomic_path(options.out / "imitation") as scratch:
        model.save_pretrained(scratch)


def play(model, tokenizer, options):
    """The states of the model's own episodes."""
    size = options.states * options.group
    sampling = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0}

    def respond(dialogues):
        replies = []
        for first in range(0, len(dialogues), size):
            prompts = tokenizer.apply_chat_template(
                dialogues[first : first + size],
                add_generation_prompt=True,
                padding=True,
                return_tensors="pt",
                **TEMPLATE,
            ).to(model.device)
            whole = model.generate(**prompts, max_new_tokens=options.tokens, **sampling)
            new = whole[:, prompts["input_ids"].shape[1] :]
            replies += tokenizer.batch_decode(new, skip_special_tokens=True)
        return replies

    return collect_states(
        options.families,
        respond,
        range(options.instances),
        steps=options.turns,
        reward=options.reward,
        progress=lambda done, total: print(f"Another turn: {done} of {total} episodes have ended"),
    )


class Stages(transformers.TrainerCallback):
    """Sets each stage's KL weight, keeps a checkpoint at its end, and writes the log."""

    def __init__(self, options):
        self.options, self.ends = options, list(itertools.accumulate(options.updates))

    def stage(self, done):
        return bisect.bisect_right(self.ends[:-1], done)

    def on_step_begin(self, args, state, control, **_):
        self.trainer.beta = self.options.kl[self.stage(state.global_step)]

    def on_step_end(self, args, state, control, **_):
        if state.global_step in self.ends:
            control.should_save = True
            folder = self.options.out / f"adapter-{state.global_step}"
            self.trainer.model.save_pretrained(folder, selected_adapters=["default"])

    def on_log(self, args, state, control, **_):
        write_lines(self.options.out / "log.jsonl", (r for r in state.log_history if "reward" in r))


def reinforce(model, tokenizer, states, options):
    stages = Stages(options)

    def reward(log_metric, **columns):
        """A group without spread gets one reward for all, and so no advantage."""
        groups = np.reshape(design_reward(**columns), (-1, options.group))
        flat = groups.std(1, keepdims=True) < LEAST_SPREAD
        log_metric("groups_without_spread", float(flat.mean()))
        log_metric("kl_weight", stages.trainer.beta)
        return np.where(flat, groups.mean(1, keepdims=True), groups).ravel().tolist()

    config = trl.GRPOConfig(
        str(options.out / "checkpoints"),
        max_steps=stages.ends[-1],
        num_generations=options.group,
        per_device_train_batch_size=options.batch,
        gradient_accumulation_steps=options.states * options.group // options.batch,
        temperature=1.0,
        max_completion_length=options.tokens,
        chat_template_kwargs=TEMPLATE,
        beta=options.kl[0],
        use_bias_correction_kl=False,
        max_grad_norm=1.0,
        seed=options.seed,
        save_steps=10,
        save_total_limit=1,
        **COMMON,
    )
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, lr=1.0, weight_decay=0.0)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda done: options.rates[stages.stage(done)]
    )
    stages.trainer = trl.GRPOTrainer(
        model,
        reward,
        config,
        train_dataset=Dataset.from_list(states),
        processing_class=tokenizer,
        callbacks=[stages],
        optimizers=(optimiser, schedule),
    )
    before = [weight.detach().to("cpu", copy=True) for weight in weights]
    stages.trainer.train(resume_from_checkpoint=get_last_checkpoint(config.output_dir))
    moves = [(new.detach().cpu() - old).norm() for new, old in zip(weights, before, strict=True)]
    print(f"GRPO moved the adapter's weights by a distance of {torch.stack(moves).norm():.3g}")


def main(options):
    for name in options.families:
        family_task(name, reward=options.reward)
    states = [s for one in options.results or () for s in stored_states(one, reward=options.reward)]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    claim(options)
    transformers.set_seed(options.seed)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.bfloat16, device_map="cpu" if ON_CPU else "cuda"
    )
    if (options.out / "imitation").exists():
        model = peft.PeftModel.from_pretrained(model, options.out / "imitation", is_trainable=True)
    else:
        lora = peft.LoraConfig(
            r=32, lora_alpha=64, target_modules=PROJECTIONS, task_type="CAUSAL_LM"
        )
        model = peft.get_peft_model(model, lora)
        if options.imitate:
            imitate(model, tokenizer, options)
    saved = options.out / "states.jsonl"
    if not saved.exists():
        write_lines(saved, states or play(model.eval(), tokenizer, options))
    states = [s for s in read_lines(saved) if length(tokenizer, s["prompt"]) <= PROMPT_TOKENS]
    if len(states) < options.states:
        raise InputError(f"An update takes {options.states} states, and there are {len(states)}.")
    print(f"Training on {len(states)} states")
    reinforce(model, tokenizer, states, options)


if __name__ == "__main__":
    try:
        main(parse())
    except InputError as error:
        sys.exit(str(error))
