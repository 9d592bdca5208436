"""The teacher's config, tokenizer and prompter, without its weights."""

from verl.workers.config import HFModelConfig

from gift_verl.config.teacher import TeacherSettings
from gift_verl.teacher.budget import TeacherBudget
from gift_verl.teacher.prompt import ChatFormat, TeacherPrompter


def teacher_model(settings: TeacherSettings, student: HFModelConfig) -> HFModelConfig:
    """The student's, unless `gift.teacher.model_path` names another. That one must read the student's token ids."""
    if settings.model_path is None:
        return student
    shared = ("trust_remote_code", "use_shm", "use_remove_padding", "use_liger", "external_lib")
    try:
        teacher = HFModelConfig(
            path=settings.model_path,
            override_config={
                key: value for key, value in student.override_config.items() if key == "attn_implementation"
            },
            enable_gradient_checkpointing=False,
            **{name: getattr(student, name) for name in shared},
        )
    except (OSError, ValueError, AssertionError) as error:
        raise ValueError(f"gift.teacher.model_path cannot be loaded: {error}") from None
    its_ids = teacher.tokenizer.get_vocab()
    differing = sorted(
        (id_, token) for token, id_ in student.tokenizer.get_vocab().items() if its_ids.get(token) != id_
    )
    if differing:
        id_, token = differing[0]
        raise ValueError(
            f"The teacher scores the student's own token ids, but the tokenizer of gift.teacher.model_path differs in "
            f"{len(differing)} tokens: {token!r} is {id_} for the student and {its_ids.get(token, 'unknown')} for the "
            "teacher. Choose a teacher of the student's family."
        )
    if not teacher.tokenizer.chat_template:
        raise ValueError("The model of gift.teacher.model_path has no chat template. Choose an instruction-tuned one.")
    return teacher


def teacher_prompter(budget: TeacherBudget, student: HFModelConfig, teacher: HFModelConfig) -> TeacherPrompter:
    settings, student_kwargs = budget.settings, budget.run.chat_template_kwargs
    student_format = ChatFormat(student.tokenizer, student_kwargs)
    teacher_format = ChatFormat(teacher.tokenizer, student_kwargs | settings.chat_template_kwargs)
    return TeacherPrompter(settings, student_format, teacher_format, budget.prompt_limit(teacher.hf_config))
