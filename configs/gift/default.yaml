# @package _global_
# GIFT as in the paper. Add it to a verl command with: +gift@_global_=default
gift:
  algorithm: gift  # or your.module.YourAlgorithm; the presets beside this file set the baselines up
  options: {}  # what that algorithm takes besides; set one with +gift.options.NAME=VALUE
  coef: 1.0  # of the teacher's term
  hold_steps: 10  # coverage is 1 through this step; or a share of the run, such as 10%
  exit_step: 78  # and 0 from this one; or a share, such as 81%
  top_k: 100  # tokens that the divergence names; the others form one bucket
  divergence: forward_kl  # or a variant: reverse_kl, jsd
  jsd_beta: 0.5  # the teacher's weight in jsd's mixture
  score: gift  # or an ablation: random, cosine, conflict, residual, teacher_norm, entropy_kl, your.module.function
  chunk_size: null  # tokens whose logits exist at one time; null: 512 on a CPU, 4096 on a GPU
  allow_changed_resume: false  # resume although the experiment's settings differ
  teacher:
    kind: live  # live, frozen or ema
    model_path: null  # a separate, frozen teacher with the student's token ids
    ema_decay: 0.95  # 0 makes it a copy
    ema_every: 1  # optimiser updates; or step
    show: solution  # solution, answer, sibling, feedback or nothing; or a list in order of preference
    solution_key: extra_info.solution
    answer_key: reward_model.ground_truth
    sibling_min_reward: 0.5  # a response with at least this reward is correct
    chat_template_kwargs: {}  # where the teacher's differ from data.apply_chat_template_kwargs
    # Jinja. Takes the place of the last user turn, whose text is `question`. A sibling is given as `solution`.
    template: |
      {{ question }}
      {% if solution or answer %}

      === Reference ===
      {% if solution %}
      Solution: {{ solution }}
      {% endif %}
      {% if answer %}
      Final answer: {{ answer }}
      {% endif %}
      === End of reference ===

      Make sure that you understand why the reference is right. Then work through the problem yourself, without mentioning the reference, and answer in the form that the problem asks for.
      {% endif %}
    template_file: null  # read the template from this file instead
    feedback_template: |  # the same, for a row that is shown feedback
      {{ question }}

      === Feedback on an earlier attempt ===
      {{ feedback }}
      === End of feedback ===

      Take the feedback into account. Then work through the problem afresh, without mentioning the feedback, and answer in the form that the problem asks for.
    prompt_key: null  # a field with the teacher's whole conversation, used instead of the template
    max_prompt_length: null  # null: what the token budget and the model's context leave beside the longest response
    max_token_len_per_gpu: null  # for one teacher forward; null: the actor's
  record:  # tokens for `gift-verl inspect --records`
    every: 0  # steps; 0 records nothing
    responses: 4
  ablation:  # the presets beside this file change these, and the run is then no longer GIFT
    schedule: linear  # linear, cosine, step (1 until exit_step), constant (always 1) or none (always 0)
    anneal: coverage  # what the schedule scales: coverage or weight
    quota: sub_batch  # sub_batch or rollout
    drop_conflicts: false
    rl_while_teaching: true
    kl_term_cap: null

# The attachment. Workers see only actor_rollout_ref, so what they need is copied there.
actor_rollout_ref:
  ref:
    _target_: gift_verl.plugin.entry.reference_config
    gift: ${gift}
  actor:
    _target_: gift_verl.plugin.entry.actor_config
    gift: ${gift}
    gift_run:
      data: ${data}
      rollout_correction: ${algorithm.rollout_correction}
      temperature: ${actor_rollout_ref.rollout.temperature}
      attention: ${oc.select:actor_rollout_ref.model.override_config.attn_implementation,flash_attention_2}
      distillation: ${distillation.enabled}
      seed: ${actor_rollout_ref.rollout.seed}
      use_v1: ${trainer.use_v1}
      total_steps: ${trainer.total_training_steps}
      updates_per_step: ${oc.select:trainer.v1.${trainer.v1.trainer_mode}.parameter_sync_step,1}
      critic_warmup: ${trainer.critic_warmup}
      directory: ${trainer.default_local_dir}
      resume_mode: ${trainer.resume_mode}
      logger: ${trainer.logger}
      project_name: ${trainer.project_name}
      experiment_name: ${trainer.experiment_name}
